"""The one mechanism for running blocking code in a supervised child process."""
