from defrag.cli.main import main

main()
