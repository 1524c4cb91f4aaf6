"""Notifications: reports to coordinators, and announcements to the feed and to webhooks."""
