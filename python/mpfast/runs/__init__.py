"""Shares a run's blocks out among workers, keeps them safe in a journal, and writes their results."""
