"""The scripts that fit the numbers that eggtile ships."""
