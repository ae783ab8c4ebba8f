"""Runs the shipped covers on public bugs of real libraries. See docs/real-bugs.md."""
