"""Small trainers on real libraries. They never call the probe: it attaches from outside."""
