"""Kaldi's data `directory`, its text `tables`, and the matrices and audio in an `ark`."""
