"""What the tasks whose samples answer prompts share: images and tables."""
