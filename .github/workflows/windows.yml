name: Windows

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: windows-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python run.py test
        env:
          QT_QPA_FONTDIR: C:\Windows\Fonts

  release:
    runs-on: windows-latest
    env:
      SIGNING: ${{ secrets.SIGNING_CERTIFICATE != '' && github.ref_type == 'tag' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: choco install nsis --no-progress
      - name: Build
        if: env.SIGNING != 'true'
        run: python installer/build.py
      - name: Build and sign
        if: env.SIGNING == 'true'
        run: python installer/build.py --sign-with installer/sign.cmd
        env:
          SIGNING_CERTIFICATE: ${{ secrets.SIGNING_CERTIFICATE }}
          SIGNING_PASSWORD: ${{ secrets.SIGNING_PASSWORD }}
          SIGNING_TIMESTAMP_URL: ${{ vars.SIGNING_TIMESTAMP_URL }}
      - name: Install, run and uninstall
        shell: pwsh
        run: |
          $app = "$env:LOCALAPPDATA\Programs\SageUp"
          Start-Process (Get-Item dist\SageUp-Setup-*.exe).FullName /S -Wait
          & "$app\sageup-cli.exe" find --json
          if ($LASTEXITCODE) { throw "The console command failed." }
          $window = Start-Process "$app\SageUp.exe" -PassThru
          Start-Sleep 10
          $window.Refresh()
          if ($window.MainWindowTitle -ne "SageUp") { throw "The window did not open." }
          Stop-Process $window; $window.WaitForExit()
          Start-Process "$app\uninstall.exe" /S -Wait
          if (Test-Path "$app\SageUp.exe") { throw "The uninstaller left the app." }
      - uses: actions/upload-artifact@v4
        with:
          name: SageUp
          path: dist/
