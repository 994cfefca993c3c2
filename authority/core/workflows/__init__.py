"""What ties runs together: children, messages, streams, throttles, and the run that follows a failure."""
