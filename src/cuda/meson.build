sources += files(
  'device.c',
  'driver.c',
  'nvrtc.c',
)
