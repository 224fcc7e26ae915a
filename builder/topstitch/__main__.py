from topstitch.cli.main import main

main()
