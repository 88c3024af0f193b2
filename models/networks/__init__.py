"""The networks, in torch. Production runs their exported graphs instead."""
