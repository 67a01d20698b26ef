# Signs the files that it is given with SIGNING_CERTIFICATE, a base64 PFX file. See docs/release.md.
$ErrorActionPreference = "Stop"
$signtool = Get-Item "${env:ProgramFiles(x86)}\Windows Kits\10\bin\*\x64\signtool.exe" | Select-Object -Last 1
$certificate = [IO.Path]::GetTempFileName()
try {
    [IO.File]::WriteAllBytes($certificate, [Convert]::FromBase64String($env:SIGNING_CERTIFICATE))
    & $signtool sign /fd SHA256 /f $certificate /p $env:SIGNING_PASSWORD /tr $env:SIGNING_TIMESTAMP_URL /td SHA256 @args
    exit $LASTEXITCODE
} finally {
    Remove-Item $certificate
}
