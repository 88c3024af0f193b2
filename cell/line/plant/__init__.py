"""What plant-wide dashboards get: MQTT messages and Prometheus metrics."""
