"""Raw JUNGFRAU data: its calibration files, its conversions, and slsReceiver's files."""
