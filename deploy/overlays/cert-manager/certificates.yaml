# A private authority, so that clients keep one ca.crt while the server's certificate is renewed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nodeinfo-self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nodeinfo-ca
spec:
  isCA: true
  commonName: nodeinfo-ca
  secretName: nodeinfo-ca
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: nodeinfo-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: nodeinfo-ca
spec:
  ca: {secretName: nodeinfo-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: nodeinfo
spec:
  secretName: nodeinfo-tls
  dnsNames: [nodeinfo.nodeinfo, nodeinfo.nodeinfo.svc, nodeinfo.nodeinfo.svc.cluster.local]
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  issuerRef: {name: nodeinfo-ca}
