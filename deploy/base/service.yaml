apiVersion: v1
kind: Service
metadata:
  name: nodeinfo
spec:
  ports:
    - {name: grpc, port: 50051, targetPort: grpc, appProtocol: tls}
    - {name: admin, port: 9464, targetPort: admin}
