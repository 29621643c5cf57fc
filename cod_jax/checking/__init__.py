"""What `cod check` finds in datasets: faulty files, unusual counts and repeated photos."""
