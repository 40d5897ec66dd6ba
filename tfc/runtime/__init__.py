"""Running graphs: sessions, prepared calls, devices and servers."""
