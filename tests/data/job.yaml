apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
      containers:
        - name: train
          image: train:2
          resources:
            requests:
              cpu: 0.5
              memory: 8Gi
            limits:
              nvidia.com/gpu: 4
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: data
