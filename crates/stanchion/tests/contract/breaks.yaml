# Where today's program differs from a release's fixtures on purpose. CONTRIBUTING.md says how to add an entry.
[]
