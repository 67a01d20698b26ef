@powershell -NoProfile -ExecutionPolicy Bypass -File "%~dp0sign.ps1" %*
