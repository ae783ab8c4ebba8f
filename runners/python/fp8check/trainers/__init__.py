"""Small trainers on real libraries. They use no part of the probe: it attaches from outside."""
