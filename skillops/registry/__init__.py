"""A project's skills and versions, and the pure logic of releases: transitions, exposure and assignment."""
