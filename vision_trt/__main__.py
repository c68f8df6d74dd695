from vision_trt.cli.main import main

main()
