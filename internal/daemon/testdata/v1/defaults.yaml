version: 1
network: {allow: [mirror.example.com]}
