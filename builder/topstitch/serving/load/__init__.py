"""Generate load on servers, and compute throughput and latency from it."""
