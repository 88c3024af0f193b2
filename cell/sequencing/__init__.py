"""The asyncio code that acts on the state machine, through what it is handed."""
