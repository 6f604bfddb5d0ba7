"""What a task is: its skills, how they nest, and the file that says so."""
