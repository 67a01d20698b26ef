"""Runs in the rig's Windows Python: presses keys in SageUp's front window. `press_keys.py tab enter close`"""

import ctypes
import sys
import time

KEYS = {"tab": 0x09, "enter": 0x0D}
WM_CLOSE, WM_KEYDOWN, WM_KEYUP = 0x10, 0x100, 0x101

user32 = ctypes.windll.user32
window = user32.FindWindowW(None, "SageUp")
if not (window and user32.IsWindowVisible(window)):
    sys.exit("SageUp has no window")
user32.SetForegroundWindow(window)
for name in sys.argv[1:]:
    time.sleep(0.5)
    if name == "close":
        user32.PostMessageW(window, WM_CLOSE, 0, 0)
    else:
        user32.PostMessageW(window, WM_KEYDOWN, KEYS[name], 1)
        user32.PostMessageW(window, WM_KEYUP, KEYS[name], 0xC0000001)
