"""Images, video files and live streams in; video files out."""
