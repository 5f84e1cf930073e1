"""From concepts to labels: present, absent or unlabelled."""
