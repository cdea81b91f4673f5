# Reads a JSON list of T-SQL batches, and prints for each the first complaint of Microsoft's parser, or null.
param([Parameter(Mandatory)] [string] $Batches)
$ErrorActionPreference = 'Stop'

Add-Type -Path $env:SCRIPTDOM_DLL
$parser = [Microsoft.SqlServer.TransactSql.ScriptDom.TSql150Parser]::new($true)
$complaints = [System.Collections.Generic.List[object]]::new()
foreach ($sql in Get-Content -Raw $Batches | ConvertFrom-Json) {
    $errors = $null
    $null = $parser.Parse([System.IO.StringReader]::new($sql), [ref] $errors)
    if ($errors.Count) { $complaints.Add($errors[0].Message) } else { $complaints.Add($null) }
}
ConvertTo-Json -InputObject $complaints
