"""The conditional model of a category with too many levels for one channel each."""
