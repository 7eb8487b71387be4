waivers:
  - resource: Scratch
    impact: data-loss
    reason: The bucket holds only build output, and gets a new name.
  - cause: type:Custom::Seed
    reason: Its handler only inserts missing rows.
