"""The pure state machine, the sequencer that acts on it, and supervised motion."""
