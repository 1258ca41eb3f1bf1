"""The parts of compare_peers.py: test data, the timing method, and each library's calls."""
