"""The Modbus TCP server that a line's PLC talks to."""
