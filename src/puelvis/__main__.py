from puelvis.cli.main import main

main()
