"""Users' data on its way in and out: as JSON, as read-only views, and as text for people."""
