"""Takes a subject through its cases to a verdict. `runner` judges one case, `subject_run` all of them."""
