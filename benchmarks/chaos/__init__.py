"""Jobs carried through injected faults, and judged only by their results and their own ledger.

Each attempt at a step makes a link, `place:nonce`, with a fresh nonce. It writes that link to the
ledger beside the links that it was given, and adds it to the job's state. A right output is the
one chain that every attempt saw, so a step that was skipped, committed twice or overwritten shows.
"""
