"""Values that differ in every run: finding them, binding them to the recorded ones, and putting them into replies."""
