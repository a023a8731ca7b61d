"""What Segue needs of the operating system: processes, locks and its state directory."""
