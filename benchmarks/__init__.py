"""Accuracy and speed, measured beside the peers. Run each as a module, from the checkout."""
