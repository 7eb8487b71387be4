# shellcheck shell=sh
# Makes the certificates, tokens and plugins of the cases in the current folder, as people make theirs.
set -eu
key() { openssl genpkey -algorithm EC -pkeyopt "ec_paramgen_curve:${2:-P-256}" -out "$1.key"; }
authority() {
  key "$1" "${2:-}"
  openssl req -x509 -key "$1.key" -subj "/CN=$1" -addext "subjectAltName=DNS:$1.test" -out "$1.crt"
}
# NAME ISSUER DAYS [EXTENSIONS]. Without extensions, OpenSSL before 3.2 makes an X.509 v1 certificate.
issue() {
  [ -e "$1.key" ] || key "$1"
  printf '%b' "${4:-}" >"$1.ext"
  openssl req -new -key "$1.key" -subj "/CN=$1" |
    openssl x509 -req -CA "$2.crt" -CAkey "$2.key" -CAcreateserial -days "$3" ${4:+-extfile "$1.ext"} -out "$1.crt"
}
server() { issue "$1" "$2" 1 "subjectAltName=DNS:$1.test\n${3:-}"; }

authority ca
authority foreign
authority wide-ca P-521
issue api ca 1 'subjectAltName=IP:127.0.0.1,IP:0.0.0.0,DNS:api.test'
issue proxy ca 1 'subjectAltName=IP:127.0.0.1'
key wide P-521
server wide wide-ca
server marked ca 'basicConstraints=CA:TRUE'
server forged foreign 'basicConstraints=CA:TRUE'
server for-clients ca 'basicConstraints=CA:TRUE\nextendedKeyUsage=clientAuth'
server leaf foreign
server under-leaf leaf

issue alice ca 1 'extendedKeyUsage=clientAuth'
issue v1 ca 1
key p521 P-521
openssl ecparam -name secp521r1 -genkey -out p521-sec1.key
openssl ecparam -name prime256v1 -genkey -out with-parameters.key
openssl genpkey -algorithm ED25519 -out ed25519.key
openssl genrsa -traditional -out rsa.key 2048
for user in p521 p521-sec1 with-parameters ed25519 rsa; do issue $user ca 1 'extendedKeyUsage=clientAuth'; done
cat alice.crt alice.key >both.pem
{ openssl x509 -in foreign.crt -text; cat ca.crt; } | sed 's/$/\r/' >annotated.crt

printf '%s\n' bob-token,bob,1 carol-token,carol,2 root-token,root,3,system:masters >tokens.csv
printf 'carol-token\r\n' >token

# Its arguments are the credential's status. It fails unless KUBERNETES_EXEC_INFO holds $WANTED.
cat >plugin <<'END'
#!/bin/sh
case $KUBERNETES_EXEC_INFO in *"${WANTED-}"*) ;; *) exit 1 ;; esac
[ -z "${EMPTIED-}" ] || exit 1
printf '{"kind": "ExecCredential", "apiVersion": "client.authentication.k8s.io/v1", "status": %s}' "$*"
END
chmod +x plugin
mkdir elsewhere .kube
