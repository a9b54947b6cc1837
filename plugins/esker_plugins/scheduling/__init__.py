"""The default schedule, its conditions, and the parts that supervise every schedule."""
