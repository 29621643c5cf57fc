"""Every accelerator measurement in one resumable command. docs/accelerators.md describes it."""
