"""The simulated cell as a demo, as data and as an emulated rig."""
