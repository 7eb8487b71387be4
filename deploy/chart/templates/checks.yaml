{{- /* `stanchion manifests` makes these checks itself, and renders the other templates. They may use only what
crates/stanchion/src/manifests/template.rs lists. */ -}}
{{- $_ := required "set image to your build of Stanchion: none is published" .Values.image }}
{{- $any := false }}
{{- range $name, $job := .Values.jobs }}
{{- if not (has $name (list "etcd" "fip" "fed" "maintenance")) }}{{ fail (printf "jobs.%s: the jobs are etcd, fip, fed and maintenance" $name) }}{{ end }}
{{- $any = or $any $job.enabled }}
{{- end }}
{{- if not $any }}{{ fail "enable a job, such as with --set jobs.etcd.enabled=true" }}{{ end }}
