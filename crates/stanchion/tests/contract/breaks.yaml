# Where today's program differs from a release's fixtures on purpose. CONTRIBUTING.md says how to add an entry.
- {changelog: "`--cloudonly` only terminates", fixture: 0.1.0/outputs/roll.json, at: /printed/0/groups/0/maxSurge, now: 0}
- {changelog: "`--cloudonly` only terminates", fixture: 0.1.0/outputs/roll.json, at: /printed/0/groups/0/maxUnavailable, now: 1}
- {changelog: "`--cloudonly` only terminates", fixture: 0.1.0/outputs/roll-preview.json, at: /printed/0/groups/0/maxSurge, now: 0}
- {changelog: "`--cloudonly` only terminates", fixture: 0.1.0/outputs/roll-preview.json, at: /printed/0/groups/0/maxUnavailable, now: 1}
- {changelog: "`--cloudonly` only terminates", fixture: 0.1.0/outputs/roll.json, at: /printed/1}
