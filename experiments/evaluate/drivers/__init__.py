"""Scripts that a harness's own Python runs, from 3.10 on. They import nothing else of this project."""
