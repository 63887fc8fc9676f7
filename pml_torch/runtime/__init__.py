"""What any step needs from the machine: devices, threads, compilation and files."""
